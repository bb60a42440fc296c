_base_ = 'mnist_14_grid_mean.py'

model = dict(backbone=dict(grids=(7, 4, 2)))
pipeline = [dict(type='PackSuperpixels', method='patch', n=49)]
train_dataloader = dict(dataset=dict(pipeline=pipeline))
val_dataloader = dict(dataset=dict(pipeline=pipeline))
test_dataloader = val_dataloader
