"""Progress bars on standard error."""

from typing import Self

from rich import progress
from rich.console import Console

from vfl._base.terminal import escaped, raw_stderr
from vfl_crypto.workers import Tick


class Progress:
    def __init__(self, *, shown: bool) -> None:
        self.shown = shown
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("left"),
            progress.TimeRemainingColumn(),
            console=Console(file=raw_stderr(), stderr=True),
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not shown,
        )

    def stage(self, description: str) -> Tick:
        """Finish the current bar and start another."""
        self._finish()
        task = self._bars.add_task(escaped(description), total=1)
        # A bar is full only when its stage is over, as the peer may still be working.
        return lambda fraction: self._bars.update(task, completed=min(fraction, 0.99))

    def say(self, line: str) -> None:
        """Print above the bars, whether or not they are shown."""
        self._bars.console.print(escaped(line), markup=False, highlight=False, soft_wrap=True)

    def _finish(self) -> None:
        for task in self._bars.task_ids:
            self._bars.update(task, completed=1)

    def __enter__(self) -> Self:
        if self.shown:
            self._bars.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure is None:
            self._finish()
        if self.shown:
            self._bars.stop()
