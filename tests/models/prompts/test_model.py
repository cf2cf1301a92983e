import numpy as np
import torch
import torch.nn.functional as F

from czsl_models.prompts.model import RidgeAlignment


def test_the_fit_is_a_ridge_regression_on_the_pairs_that_have_pictures():
    random = np.random.default_rng(0)
    images, texts, labels = random.normal(3, 1, (40, 5)), random.normal(2, 4, (7, 9)), np.arange(40) % 6
    alignment = RidgeAlignment(5, 9)
    alignment.fit(torch.tensor(images).float(), torch.tensor(labels), torch.tensor(texts).float())

    centred = images - images.mean(0)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    targets = np.stack([units[labels == pair].mean(0) for pair in range(6)])
    inputs = (texts - texts[:6].mean(0)) / texts[:6].std(0, ddof=1) / 3
    weights = np.linalg.lstsq(np.vstack([inputs[:6], 0.1**0.5 * np.eye(9)]), np.vstack([targets, np.zeros((9, 5))]))[0]

    torch.testing.assert_close(alignment.image(torch.tensor(images).float()), torch.tensor(units).float())
    torch.testing.assert_close(
        alignment.text(torch.tensor(texts).float()), F.normalize(torch.tensor(inputs @ weights)).float()
    )
