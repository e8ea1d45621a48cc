"""What 16-bit activations cost on an Ethos-U85, by vela's estimates."""

from pathlib import Path

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch import nn

from arm_passes.buckets import compile_buckets
from arm_passes.verification.report.console import muted

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
LENGTH = 64


class Masked(nn.Module):
    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return self.layer(x, mask[:, None, None, :])


def cost_of_16_bits() -> None:
    """MiniLM's first layer with a padding mask, calibrated on embedded text."""
    from transformers import AutoModel, AutoTokenizer

    model, tokenizer = AutoModel.from_pretrained(MINILM).eval(), AutoTokenizer.from_pretrained(MINILM)
    lines = (Path(__file__).parents[1] / "examples" / "sentences.txt").read_text().splitlines()
    texts = [" ".join(lines[at : at + 4]) for at in range(0, 24, 4)]
    encoded = tokenizer(texts, padding="max_length", max_length=LENGTH, truncation=True, return_tensors="pt")
    embedded, masks = model.embeddings(encoded.input_ids).detach(), encoded.attention_mask.bool()
    samples = list(zip(embedded.split(1), masks.split(1), strict=True))
    program = torch.export.export(Masked(model.encoder.layer[0]).eval(), samples[0])
    spec, costs = EthosUCompileSpec("ethos-u85-256", memory_mode="Dedicated_Sram_384KB"), []
    for bits in (8, 16):
        with muted():
            built = compile_buckets(program, spec, [], calibration=samples, activations=bits, min_sqnr=0)
        costs.append(cost := built.manifest.buckets[0].cost)
        print(f"{bits} bits: {cost.cycles:,} cycles, {cost.flash_bytes:,} bytes of flash")
    cycles, flash = (getattr(costs[1], name) / getattr(costs[0], name) for name in ("cycles", "flash_bytes"))
    print(f"16 bits against 8: {cycles:.2f} times the cycles, and {flash:.2f} times the flash")
