"""CAMS: gated cross-attention and multi-space disentanglement (Yang et al., arXiv 2511.16378)."""
