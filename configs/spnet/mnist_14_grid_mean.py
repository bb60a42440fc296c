# Five PointConv layers on the means of 2x2 patches. No convolution runs on the full image.
_base_ = [
    '../_base_/models/spnet_mnist.py',
    '../_base_/datasets/mnist.py',
    '../_base_/schedules/adamw_2e.py',
    '../_base_/runtimes/classification.py',
]

pipeline = [dict(type='PackSuperpixels', method='patch', n=196)]
train_dataloader = dict(dataset=dict(pipeline=pipeline))
val_dataloader = dict(dataset=dict(pipeline=pipeline))
test_dataloader = val_dataloader
