# The base config of `spformer-mm fit --fast`: one token per 32x32 pixels.
_base_ = 'fit.py'

model = dict(
    data_preprocessor=dict(size_divisor=32),
    backbone=dict(patch_size=32),
)
train_dataloader = dict(dataset=dict(cell_size=32))
