"""Pretrained models of Hugging Face, fine-tuned with no code. Only settings.py imports no torch."""
