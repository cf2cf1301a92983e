"""Studies: some rows of settings, each trained with several seeds. Ablations and reproductions are both."""
