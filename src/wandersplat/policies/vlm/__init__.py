"""Vision-language models as policies: GN-BAE, and any image-text model in transformers."""
