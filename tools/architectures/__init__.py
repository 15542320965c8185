"""A sweep over the architectures of transformers, timm and diffusers."""
