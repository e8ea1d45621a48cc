"""Saves real samples for a model in models/: FOLDER/calibration.pt, and others in FOLDER/unseen.pt.

The sentences in sentences.txt were written for this project by a language model. The speech is those
sentences, spoken by the eSpeak NG synthesizer. The photographs come with scikit-image.
"""

import argparse
import ctypes
import random
import runpy
from importlib import metadata
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoTokenizer, WhisperFeatureExtractor

HERE = Path(__file__).parent
SENTENCES = (HERE / "sentences.txt").read_text().splitlines()
SEEN = 24
TOKENIZERS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "distilgpt2": "distilbert/distilgpt2",
    "sst2": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
}
MODELS = (*TOKENIZERS, "whisper", "resnet50")

Samples = list[tuple[torch.Tensor, ...]]


def sentences(name: str) -> Samples:
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZERS[name])
    keys = ["input_ids"] if name == "distilgpt2" else ["input_ids", "attention_mask"]
    return [tuple(tokenizer(each, return_tensors="pt")[key] for key in keys) for each in SENTENCES]


def speech() -> Samples:
    import espeakng_loader
    from scipy.signal import resample_poly

    library, chunks = ctypes.CDLL(espeakng_loader.get_library_path()), []

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.c_void_p)
    def collect(samples, count, events):
        chunks.extend(samples[:count])
        return 0

    synchronous = 2
    rate = library.espeak_Initialize(synchronous, 0, espeakng_loader.get_data_path().encode(), 0)
    library.espeak_SetSynthCallback(collect)
    library.espeak_SetVoiceByName(b"en")
    extractor, samples = WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny"), []
    for text in map(str.encode, SENTENCES):
        chunks.clear()
        library.espeak_Synth(text, ctypes.c_size_t(len(text) + 1), 0, 1, 0, 0, None, None)
        sound = resample_poly(np.array(chunks) / 2**15, 16000, rate)
        features = extractor(
            sound, sampling_rate=16000, padding="longest", return_tensors="pt"
        ).input_features
        samples.append((features[..., : features.shape[-1] // 2 * 2].contiguous(),))
    return samples


def photographs() -> Samples:
    """Random squares. No photograph gives both calibration samples and unseen ones."""
    preprocess = runpy.run_path(str(HERE / "models" / "resnet50.py"))["ModelPreprocess"]
    seen = ["astronaut.png", "camera.png", "coffee.png", "grass.png"] * (SEEN // 4)
    unseen = ["chelsea.png", "coins.png", "motorcycle_left.png", "rocket.jpg"] * 10
    generator, samples = random.Random(0), []
    for name in seen + unseen:
        image = Image.open(metadata.distribution("scikit-image").locate_file(f"skimage/data/{name}"))
        side = round(min(image.size) * generator.uniform(0.5, 1))
        left, top = (generator.randint(0, each - side) for each in image.size)
        samples.append((preprocess(image.convert("RGB").crop((left, top, left + side, top + side))),))
    return samples


def real_inputs(name: str) -> tuple[Samples, Samples]:
    """24 samples to calibrate on, and 40 others."""
    samples = sentences(name) if name in TOKENIZERS else speech() if name == "whisper" else photographs()
    return samples[:SEEN], samples[SEEN:]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    for stem, samples in zip(("calibration", "unseen"), real_inputs(given.model), strict=True):
        torch.save(samples, given.folder / f"{stem}.pt")
