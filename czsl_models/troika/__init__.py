"""Troika: Multi-Path Cross-Modal Traction (Huang et al., CVPR 2024, arXiv 2303.15230)."""
