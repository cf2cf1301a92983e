"""EVA's settings. The fields' defaults are the paper's, and are what a stored config means by leaving one out."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from czsl_models.core.model_config import ModelConfig
from czsl_models.core.space import Choice, Range, SearchSpace, Value

# A run's config.json leaves these to the backbone, so a change here would change what a stored run means.
SIGLIP_DEFAULTS: dict[str, Value] = {"image_blocks": 2, "text_blocks": 0, "prompts": "fixed"}


class EvaConfig(ModelConfig):
    """EVA: frozen towers with mixture-of-experts adapters."""

    name: ClassVar[str] = "eva"
    network: ClassVar[str] = "czsl_models.eva.network:Eva"
    defaults: ClassVar[dict[str, Value]] = {
        "model.middle_blocks": 5,
        "model.image_adapter_factor": 0.3,
        "model.logit_scale": 20.0,
        "train.least_steps": 15,
    }

    rank: int = Field(default=64, ge=1, le=4096)
    """r, the hidden width of an expert."""
    top_k: int = Field(default=2, ge=0)
    """K, the routed experts that each token goes to."""
    routed_experts: int = Field(default=8, ge=0, le=256)
    """Experts that a router chooses among."""
    shared_experts: int = Field(default=1, ge=0, le=256)
    """Experts that every token goes to."""
    expert_gelu: bool = False
    """Put a GELU between an expert's two matrices."""
    image_blocks: Annotated[int, Field(ge=0)] | None = None
    """How many top blocks of the image tower get an adapter; so does any pooling head. None is all, or 2 on SigLIP."""
    text_blocks: Annotated[int, Field(ge=0)] | None = None
    """How many top blocks of the text tower get an adapter. None is all, or 0 on SigLIP."""
    middle_blocks: int = Field(default=0, ge=0)
    """Also read the mean tokens of so many evenly spaced blocks. Only those beneath the first adapter are read, so
    this does nothing if every block has one."""
    prompts: Literal["auto", "learned", "fixed"] = "auto"
    """Learn the prompts' tokens, or keep their words and learn a vector for each name. auto is fixed on SigLIP."""
    adapter_scale: Annotated[float, Field(gt=0)] | None = None
    """Multiplies every adapter's output. None is 1, or 0.1 in the image tower of dinov2-gpt2."""
    image_adapter_factor: float = Field(default=1.0, gt=0)
    """Multiplies that scale in the image tower alone, so that it changes more slowly than the text tower."""
    logit_scale: Annotated[float, Field(gt=0)] | None = None
    """Turns cosines into logits: one over the temperature. None is the backbone's own, which is 100 in CLIP."""
    prefix: str = "a photo of"
    """The words before the names, which a learned prefix starts from."""
    token_dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout on the learned tokens or vectors of the states and objects."""
    affinity_weight: float = Field(default=0.5, ge=0)
    """Alpha, the weight of the intra-modal affinity in choosing a variant."""
    primitive_weight: float = Field(default=0.5, ge=0)
    """Lambda 1, the weight of the text-to-image losses."""
    variant_weight: float = Field(default=0.1, ge=0)
    """Lambda 2, the weight of the variant losses."""
    fusion_weight: float = Field(default=0.5, ge=0)
    """Beta, the weight of the state and object probabilities at inference."""
    primitive_form: Literal["softmax", "literal"] = "softmax"
    """How to read eq. 7 and 8. The literal form has a loss with no lower bound."""
    adapters: bool = True
    """Ablation: the adapters in both towers, and the map of the middle blocks."""
    text_to_image: bool = True
    """Ablation: the text-to-image losses, and their share in inference."""
    inter_modal: bool = True
    """Ablation: choosing a variant by its affinity to the label's text."""
    intra_modal: bool = True
    """Ablation: choosing a variant by its affinity to the whole picture."""

    @model_validator(mode="after")
    def _experts_suffice(self) -> Self:
        if self.top_k > self.routed_experts:
            raise ValueError(
                f"top_k (K) is {self.top_k}, but there are only {self.routed_experts} routed experts. "
                "Lower --model.top-k or raise --model.routed-experts."
            )
        if self.adapters and self.top_k + self.shared_experts == 0:
            raise ValueError(
                "with top_k (K) 0 and no shared expert, no token reaches an expert. "
                "Raise --model.top-k or --model.shared-experts, or give --model.no-adapters."
            )
        return self

    @property
    def uses_variants(self) -> bool:
        return self.inter_modal or self.intra_modal

    def siglip_defaults(self) -> dict[str, Value]:
        """Defaults for the unset settings on SigLIP. They are cheaper, since each of its prompts has 64 tokens."""
        return {
            f"model.{name}": value for name, value in SIGLIP_DEFAULTS.items() if getattr(self, name) in (None, "auto")
        }

    def search_space(self) -> SearchSpace:
        """The learning rate, r, K, alpha, both lambdas and beta, less those that an ablation leaves unused."""
        space: SearchSpace = {"train.learning_rate": Range(1e-4, 6e-4, log=True)}
        if self.adapters:
            possible = range(0 if self.shared_experts else 1, self.routed_experts + 1)
            space["model.rank"] = Choice(8, 16, 32, 64, 128)
            space["model.top_k"] = Choice(*(k for k in (0, 1, 2, 4, 8) if k in possible))
        if self.adapters and self.inter_modal and self.intra_modal:
            space["model.affinity_weight"] = Range(0.0, 1.0)
        if self.text_to_image:
            space["model.primitive_weight"] = Range(0.1, 2.0, log=True)
        if self.uses_variants:
            space["model.variant_weight"] = Range(0.01, 1.0, log=True)
        if self.text_to_image:
            space["model.fusion_weight"] = Range(0.0, 1.0)
        return space

    def inference_grid(self) -> dict[str, tuple[Value, ...]]:
        return {"model.fusion_weight": tuple(step / 10 for step in range(11))}
