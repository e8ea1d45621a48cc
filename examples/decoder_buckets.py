"""DistilGPT2 for an Ethos-U85: a bucket for the prompt and one for each further token, on one cache.

    python examples/decoder_buckets.py

That downloads the weights (350 MB), writes decoder.pte and decoder.buckets.json, and generates text through
the buckets on Arm's reference model. GPT-2's activations have outliers, so they get 16 bits.
"""

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from torch import nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

from arm_passes.buckets import compile_buckets
from arm_passes.testing import reference_runner

NAME, CONTEXT, NEW_TOKENS = "distilbert/distilgpt2", 24, 8
PROMPT = "The capital of France is"
CALIBRATION = [
    "It was late in the evening when the train finally arrived, and the station was almost empty by then.",
    "Scientists have found that the city's water is cleaner now than it has been at any time since 1950.",
    "She opened the letter, read it twice, and put it back on the table without saying a single word.",
]


class Layer(nn.Module):
    """One of GPT-2's blocks, with its keys and values in buffers."""

    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.norms = nn.ModuleList([block.ln_1, block.ln_2])
        self.linears = nn.ModuleList()
        for each in (block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj):
            self.linears.append(linear := nn.Linear(*each.weight.shape))
            linear.weight.data, linear.bias.data = each.weight.data.T.contiguous(), each.bias.data
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, 12, CONTEXT, 64))

    def forward(self, x: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        joint, out, up, down = self.linears
        query, key, value = (
            each.unflatten(-1, (12, 64)).transpose(1, 2) for each in joint(self.norms[0](x)).split(768, -1)
        )
        self.keys[:, :, positions], self.values[:, :, positions] = key, value
        mixed = functional.scaled_dot_product_attention(query, self.keys, self.values, mask)
        x = x + out(mixed.transpose(1, 2).flatten(2))
        return x + down(functional.gelu(up(self.norms[1](x)), approximate="tanh"))


class Decoder(nn.Module):
    """From tokens and their positions, the logits of the token that follows."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        body = model.transformer
        self.words, self.norm, self.head = (
            body.wte,
            body.ln_f,
            nn.Linear(768, len(body.wte.weight), bias=False),
        )
        self.places = nn.Embedding.from_pretrained(body.wpe.weight[:CONTEXT].clone())
        self.head.weight.data = body.wte.weight.data.clone()
        self.layers = nn.ModuleList(map(Layer, body.h))

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        x = self.words(tokens) + self.places(positions)
        mask = torch.arange(CONTEXT, dtype=torch.int32) <= positions[:, None]
        for layer in self.layers:
            x = layer(x, positions, mask)
        return self.head(self.norm(x[:, -1]))


def inputs(tokens: list[int], start: int = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """In int32, since the NPU has no int64."""
    return torch.tensor([tokens]).int(), torch.arange(start, start + len(tokens)).int()


def main() -> None:
    tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME).eval()
    prompt, texts = tokenizer.encode(PROMPT), [tokenizer.encode(each)[:CONTEXT] for each in CALIBRATION]
    spec = EthosUCompileSpec("ethos-u85-256", memory_mode="Dedicated_Sram_384KB")
    length = torch.export.Dim("length", min=1, max=CONTEXT)
    program = compile_buckets(
        Decoder(model),
        spec,
        [{"tokens": (1, len(prompt))}, {"tokens": (1, 1)}],
        args=inputs(prompt),
        dynamic_shapes=({1: length}, {0: length}),
        activations=16,
        share_weights=True,
        trials=0,  # Each run of this model on the reference model takes seconds.
        calibration=[inputs(each[:end]) for each in texts for end in (1, len(prompt), 9, 13, CONTEXT)],
        progress=print,
    )
    program.save("decoder.pte")
    print(f"{len(program.pte):,} bytes; sharing the weights saves {program.manifest.saved_bytes:,}.")

    tokens, agreeing, start = list(prompt), 0, 0
    with reference_runner(program) as run, torch.no_grad():
        for _ in range(NEW_TOKENS):
            (logits,), start = run(*inputs(tokens[start:], start)), len(tokens)
            agreeing += int(logits.argmax() == model(torch.tensor([tokens])).logits[0, -1].argmax())
            tokens.append(int(logits.argmax()))
    print(f"Generated: {tokenizer.decode(tokens)!r}")
    print(f"{agreeing} of {NEW_TOKENS} tokens are those that the float model picks after the same text.")


if __name__ == "__main__":
    main()
