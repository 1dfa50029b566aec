"""The final model, and its file format."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn

from evohpo.objectives.base import DEFAULT_THRESHOLD, MODEL_FORMAT, Params
from evohpo.objectives.errors import check_format, convert_model_errors
from evohpo.objectives.readers.image_patients import PatientRule
from evohpo.objectives.xray.network import Architecture, build_network

INPUT_DESCRIPTION = "8-bit grey, resized bilinearly to a square, divided by 255"


class Ensemble(nn.Module):
    """The calibrated mean of its members' logits."""

    def __init__(self, members: Sequence[nn.Module], n_classes: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.scale, self.biases = nn.Buffer(torch.ones(())), nn.Buffer(torch.zeros(n_classes))

    def forward(self, inputs: Tensor) -> Tensor:
        logits = torch.stack([member(inputs) for member in self.members]).mean(dim=0)
        return logits * self.scale + self.biases

    def select_member(self, index: int) -> "Ensemble":
        alone = Ensemble([self.members[index]], len(self.biases))
        alone.scale, alone.biases = self.scale, self.biases
        return alone


@dataclass(frozen=True)
class ModelContents:
    network: Ensemble
    # Each member's, the recommended trial's first.
    architectures: list[Architecture]
    params: list[Params]
    classes: list[str]
    image_size: int
    patient_rule: PatientRule = field(default_factory=PatientRule)
    threshold: float = DEFAULT_THRESHOLD
    # Only format 2 has these: by split, the hashes of the study's samples.
    sample_keys: dict[str, list[str]] = field(default_factory=dict)
    format: int = MODEL_FORMAT

    def save(self, path: Path) -> None:
        metadata = {
            "format": MODEL_FORMAT,
            "architectures": list(map(asdict, self.architectures)),
            "params": list(map(dict, self.params)),
            "classes": self.classes,
            "image_size": self.image_size,
            "patient_rule": self.patient_rule.to_public_json(),
            "decision_threshold": self.threshold,
            "preprocessing": INPUT_DESCRIPTION,
        }
        weights = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        # safetensors' `save_file` would ignore the umask.
        path.write_bytes(serialize_model(weights, metadata))

    @classmethod
    def load(cls, path: Path) -> "ModelContents":
        with convert_model_errors(path):
            return cls._from_contents(*read_model(path))

    @classmethod
    def _from_contents(
        cls, weights: dict[str, Tensor], metadata: dict[str, Any]
    ) -> "ModelContents":
        record = _migrate_metadata(metadata)
        architectures = [Architecture(**fields) for fields in record["architectures"]]
        classes, specifications = (
            record["classes"],
            zip(architectures, record["params"], strict=True),
        )
        with torch.device("meta"):
            members = [build_network(*pair, len(classes)) for pair in specifications]
        network = Ensemble(members, len(classes)).eval()
        (members[0] if record["format"] == 1 else network).load_state_dict(weights, assign=True)
        rule = record.get("patient_rule")
        return cls(
            network,
            architectures,
            record["params"],
            classes,
            record["image_size"],
            PatientRule.from_json(rule) if rule else PatientRule(),
            record.get("decision_threshold", DEFAULT_THRESHOLD),
            record.get("sample_keys", {}),
            record["format"],
        )


def _migrate_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has one network. Before format 3, the parameters included the architecture."""
    if metadata["format"] > 2:
        return metadata
    members = [metadata["params"]] if metadata["format"] == 1 else metadata["params"]
    architectures = [
        {
            "backbone": params.get("backbone"),
            "standardizes_inputs": params.get("standardize", False),
            "first_stride": params.get("stride_1", 1),
            "pools_partial_windows": "stride_1" in params,
            "pooled_size": params.get("pooled_size", Architecture.pooled_size),
        }
        for params in members
    ]
    return metadata | {"params": members, "architectures": architectures}


def serialize_model(weights: dict[str, Tensor], metadata: dict[str, Any]) -> bytes:
    return save(weights, {"evohpo": json.dumps(metadata)})


def read_model(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with convert_model_errors(path), safe_open(path, "pt") as file:
        metadata = json.loads((file.metadata() or {})["evohpo"])
        check_format(metadata["format"], MODEL_FORMAT, path)
        return {name: file.get_tensor(name) for name in file.keys()}, metadata  # noqa: SIM118
