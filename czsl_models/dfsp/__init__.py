"""DFSP: Decomposed Fusion with Soft Prompt (Lu et al., CVPR 2023, arXiv 2211.10681), in its text-to-image form."""
