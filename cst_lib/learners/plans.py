"""Let many fits share the trainer.

A learner writes its fit as a plan: a generator that yields the jobs it needs next and is sent their
trained networks. The plan reads as if it ran alone, while `together` merges the jobs of many plans so
that the trainer can stack them.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeVar

from cst_lib.engine.job import Job, Trained
from cst_lib.engine.trainer import train
from cst_lib.log import LabelSetLog, Log

Result = TypeVar("Result")
Model = TypeVar("Model")
Plan = Generator[list[Job], list[Trained], Result]


def together(plans: Iterable[Plan[Result]]) -> Plan[list[Result]]:
    """Advance all the plans in step, and return their results in order."""
    running = dict(enumerate(plans))
    answers: dict[int, Any] = dict.fromkeys(running)
    results = {}
    while True:
        wanted = {}
        for number, answer in answers.items():
            try:
                wanted[number] = running[number].send(answer)
            except StopIteration as finished:
                results[number] = finished.value
        if not wanted:
            return [results[number] for number in running]
        trained = iter((yield [job for jobs in wanted.values() for job in jobs]))
        answers = {number: [next(trained) for _ in jobs] for number, jobs in wanted.items()}


def carry_out(plan: Plan[Result]) -> Result:
    trained: Any = None
    while True:
        try:
            jobs = plan.send(trained)
        except StopIteration as finished:
            return finished.value
        trained = train(jobs)


def fit_many(models: Iterable[Model], logs: Log | LabelSetLog | Sequence[Any]) -> list[Model]:
    """Fit each model on its log, or all on one log, and return them.

    Networks of the same shape and settings train as one stack, which is several times faster than one
    by one. Each model comes out as its own ``fit`` would give it, up to rounding.
    """
    learners: list[Any] = list(models)
    logs = [logs] * len(learners) if isinstance(logs, Log | LabelSetLog) else list(logs)
    if len(logs) != len(learners):
        raise ValueError(f"The lengths differ: {len(learners)} models but {len(logs)} logs.")
    if len({id(model) for model in learners}) < len(learners):
        raise ValueError("The same model object is listed twice. Make one for each fit.")
    plans = []
    for model, log in zip(learners, logs, strict=True):
        if hasattr(model, "fit_plan"):
            plans.append(model.fit_plan(log))
        else:
            model.fit(log)
    carry_out(together(plans))
    return learners
