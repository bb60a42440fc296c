_base_ = 'mnist_7_grid_mean.py'

model = dict(backbone=dict(downsample='fps'))
