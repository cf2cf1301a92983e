import pytest
import torch

from czsl_models.errors import DamagedFileError
from czsl_models.training.checkpoint import Checkpoint, read_checkpoint, save_checkpoint
from tests.platform.commands import epoch


@pytest.mark.parametrize(("old", "new"), [(b"weights/name", b"weights/nbme"), (b"F32", b"I32"), (b"[2,3]", b"[3,2]")])
def test_a_changed_name_type_or_shape_is_damage(tmp_path, old, new):
    save_checkpoint(Checkpoint({"name": torch.ones(2, 3)}, {}, [epoch(1, 1.0)]), tmp_path)
    path = tmp_path / "checkpoints/odd.safetensors"
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(DamagedFileError, match=str(path)):
        read_checkpoint(path)
