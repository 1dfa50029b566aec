"""The final model, and its file format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from evohpo.objectives.base import Params
from evohpo.objectives.errors import InputError, check_format
from evohpo.objectives.evaluation.image_patients import PatientRule
from evohpo.objectives.evaluation.thresholds import DEFAULT_THRESHOLD
from evohpo.objectives.xray.network import build_network

FORMAT = 2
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
class SavedModel:
    network: Ensemble
    # Each member's, the recommended trial's first.
    params: list[Params]
    classes: list[str]
    image_size: int
    patient_rule: PatientRule = field(default_factory=PatientRule)
    threshold: float = DEFAULT_THRESHOLD
    # By split, the hashes of the study's samples.
    sample_keys: dict[str, list[str]] = field(default_factory=dict)
    format: int = FORMAT

    def save(self, path: Path) -> None:
        metadata = {
            "format": FORMAT,
            "params": list(map(dict, self.params)),
            "classes": self.classes,
            "image_size": self.image_size,
            "patient_rule": self.patient_rule.to_json(),
            "decision_threshold": self.threshold,
            "sample_keys": self.sample_keys,
            "preprocessing": INPUT_DESCRIPTION,
        }
        weights = {name: t.cpu().contiguous() for name, t in self.network.state_dict().items()}
        save_file(weights, path, {"evohpo": json.dumps(metadata)})

    @classmethod
    def load(cls, path: Path) -> "SavedModel":
        try:
            with safe_open(path, "pt") as file:
                metadata: dict[str, Any] = json.loads((file.metadata() or {})["evohpo"])
                weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, KeyError):
            raise InputError(f"{path} is not a whole model that evohpo saved.") from None
        check_format(metadata["format"], FORMAT, path)
        classes, is_format1 = metadata["classes"], metadata["format"] == 1
        params = [metadata["params"]] if is_format1 else metadata["params"]
        with torch.device("meta"):
            members = [build_network(member_params, len(classes)) for member_params in params]
        network = Ensemble(members, len(classes)).eval()
        (members[0] if is_format1 else network).load_state_dict(weights, assign=True)
        if is_format1:
            return cls(network, params, classes, metadata["image_size"], format=1)
        return cls(
            network,
            params,
            classes,
            metadata["image_size"],
            PatientRule.from_json(metadata["patient_rule"]),
            metadata["decision_threshold"],
            metadata["sample_keys"],
        )
