"""Construction of a model from its configuration."""

from .base import Model
from .config import ArchitectureName, ModelConfig
from .deep6dpose import Deep6dPoseModel
from .fast import FastModel
from .paper import PaperModel
from .template import TemplateModel

_MODEL_CLASSES: dict[ArchitectureName, type[Model]] = {
    "fast": FastModel,
    "paper": PaperModel,
    "deep6dpose": Deep6dPoseModel,
    "template": TemplateModel,
}


def get_model_class(name: ArchitectureName) -> type[Model]:
    """Get the class of the architecture `name`, whose class attributes describe it without building it."""
    return _MODEL_CLASSES[name]


def build_model(config: ModelConfig) -> Model:
    """Build a model with random weights and empty object geometry."""
    return get_model_class(config.name)(config)
