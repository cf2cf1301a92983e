import pytest

from czsl_models.core.settings import Settings
from czsl_models.errors import InputError
from czsl_models.eva import EvaConfig

SETTINGS = Settings(model=EvaConfig())


def test_dotted_names_are_replaced_and_the_changes_are_left_as_they_were():
    changes = {"model": {"name": "csp"}, "model.prefix": "a", "epochs": 7}
    assert SETTINGS.replace(changes).flat().items() >= {"model.name": "csp", "model.prefix": "a", "epochs": 7}.items()
    assert changes["model"] == {"name": "csp"}


@pytest.mark.parametrize(
    "name", ["epochs.x", "train.batch_size.x.y", "pictures.size.x", "train.x", "x.y", "train.", ""]
)
def test_a_wrong_dotted_name_is_refused(name):
    with pytest.raises(InputError, match="there is no key"):
        SETTINGS.replace({name: 1})
