"""Layers and towers in the plainest arithmetic, one picture or prompt at a time, to hold the fast ones against."""

import numpy as np
import torch
import torch.nn.functional as F

from czsl_models.training.batches import Batches


def batch_of(model, dataset, size=6):
    return Batches(model, dataset.splits["train"]).load(np.arange(size), epoch=1)


def attend(queries, keys, values, heads):
    """Of one picture: each is [tokens, width]."""
    parts = zip(*(each.chunk(heads, dim=1) for each in (queries, keys, values)), strict=True)
    return torch.cat([(q @ k.T / q.shape[1] ** 0.5).softmax(1) @ v for q, k, v in parts], dim=1)


def attention(layer, tokens, context):
    return layer.out(attend(layer.query(tokens), layer.key(context), layer.value(context), layer.heads))


def feed_forward(layers, tokens):
    norm, widen, _, _, narrow = layers
    hidden = widen(norm(tokens))
    return narrow(hidden * torch.sigmoid(1.702 * hidden))


def transformer_layer(layer, tokens):
    tokens = tokens + attention(layer.attention, layer.norm(tokens), layer.norm(tokens))
    return tokens + feed_forward(layer.feed_forward, tokens)


def image_blocks(model, picture, adapters=()):
    """The tokens after each block of a CLIP, of which the top ones have the adapters."""

    def adapter(layers, x):
        return 0.1 * layers[3](F.relu(layers[0](x)))

    tower, outputs = model.backbone.image, []
    x = tower.stem(picture[None])
    for block, own in zip(tower.blocks, [*[None] * (len(tower.blocks) - len(adapters)), *adapters], strict=True):
        if own:
            x = x + block.attn(block.ln_1(x)) + adapter(own.attention, x)
            x = x + block.mlp(block.ln_2(x)) + adapter(own.feed_forward, x)
        else:
            x = block(x)
        outputs.append(x[0])
    return outputs


def text_blocks(model, prefix, *words):
    """All 8 tokens of "start, prefix, words, end, padding" after the last block of a CLIP."""
    tower, tokenizer = model.backbone.text, model.backbone.tokenizer
    padding = [tower.words[0]] * (3 - len(words))
    x = torch.stack([tower.words[tokenizer.start], *prefix, *words, tower.words[tokenizer.end], *padding])
    x = (x + tower.positions[:8])[None]
    for block in tower.blocks:
        x = block(x, attn_mask=torch.full((8, 8), -torch.inf).triu(1))
    return x[0]


def three_branches(model, pairs):
    """The unit text features of the pairs, the states and the objects, each kind with its own prefix."""
    soft = model.prompts
    of_pairs = [(soft.states[state], soft.objects[obj]) for state, obj in pairs]
    kinds = zip(soft.prefix.chunk(3), (of_pairs, soft.states[:, None], soft.objects[:, None]), strict=True)
    ends = [[text_blocks(model, prefix, *words)[4 + len(words)] for words in prompts] for prefix, prompts in kinds]
    return [F.normalize(model.backbone.text.head(torch.stack(each))) for each in ends]
