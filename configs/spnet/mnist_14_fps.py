_base_ = 'mnist_14_grid_mean.py'

model = dict(backbone=dict(downsample='fps'))
