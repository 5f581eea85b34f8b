"""A pickled `NeuralModel` names its loss by module, so the loss lives apart from the script that pickles it."""


def squared(logits, action, outcome):
    return (logits[range(len(action)), action].sigmoid() - outcome).square().mean()
