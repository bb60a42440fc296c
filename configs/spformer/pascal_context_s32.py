# The fast variant: one token per 32x32 pixels, with the same pixel branch.
_base_ = 'pascal_context_s16.py'

model = dict(backbone=dict(cell_size=8))
