def pytest_collectstart(collector):
    """nbval compares every printed and glued number, but not pictures or progress bars."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("stderr", "application/papermill.record/image/png")
