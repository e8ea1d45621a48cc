"""Small copies of architectures from transformers, timm and torchvision. See docs/zoo.md."""
