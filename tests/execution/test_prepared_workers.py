"""Workers that start ahead of a job, or stay for the next one."""

import os
from contextlib import closing

import numpy as np
import pytest

from genbound.execution.local import LocalExecutor
from genbound.execution.tasks import Task


def answers(executor, number):
    """Run a new job, and return its workers' process IDs and all that they answered."""

    def job(task):
        said = np.array([os.getpid(), number, int(os.environ["SETTING"])])
        return {task.keys[0]: {"said": said}}

    results = executor.run(job, [Task((str(key),)) for key in range(8)])
    said = [each["said"].tolist() for result in results for each in result.values()]
    return {line[0] for line in said}, {tuple(line[1:]) for line in said}


@pytest.mark.slow
def test_prepared_workers_take_a_new_job_unless_the_environment_has_changed(monkeypatch):
    monkeypatch.setenv("SETTING", "0")
    with closing(LocalExecutor(2)) as executor:
        executor.prepare()
        first, said = answers(executor, 1)
        assert said == {(1, 0)}
        executor.prepare()
        second, said = answers(executor, 2)
        assert said == {(2, 0)}
        assert first & second
        executor.prepare()
        monkeypatch.setenv("SETTING", "7")
        third, said = answers(executor, 3)
        assert said == {(3, 7)}
        assert not third & (first | second)
