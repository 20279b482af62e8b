import os.path

import pytest

from exploregym._utils.imports import get_parameters, import_object, is_dotted_path


@pytest.mark.parametrize("path", ["os.path.join", "os.path:join", "os:path.join"])
def test_import_object_resolves_dotted_path(path):
    assert is_dotted_path(path)
    assert import_object(path) is os.path.join


@pytest.mark.parametrize("path", ["missing_module.function", "os.path:missing_function"])
def test_import_object_names_missing_object(path):
    with pytest.raises(ValueError, match=f"cannot import '{path}'"):
        import_object(path)


def test_get_parameters_does_not_evaluate_annotations():
    def function(size: UndefinedType = 3):  # noqa: F821
        return size

    assert {name: parameter.default for name, parameter in get_parameters(function).items()} == {"size": 3}
