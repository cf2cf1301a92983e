import pytest
import torch

from czsl_platform.execution.job import Failure


@pytest.mark.parametrize(
    ("error", "message"),
    [(lambda: torch.empty(1 << 60, dtype=torch.uint8), "Lower --train.prompt-memory"), (lambda: 1 / 0, "ZeroDivision")],
)
def test_running_out_of_memory_names_the_settings_to_change(error, message):
    with pytest.raises((RuntimeError, ZeroDivisionError)) as raised:
        error()
    assert message in Failure.of(raised.value).error
