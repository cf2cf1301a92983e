"""Making compositional splits and folds, in which groups and near copies stay together."""
