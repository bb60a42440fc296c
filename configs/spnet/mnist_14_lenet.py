# LeNet-5 on the same patch means, upsampled to its 32x32 input size.
_base_ = [
    '../_base_/models/lenet.py',
    '../_base_/datasets/mnist.py',
    '../_base_/schedules/adamw_2e.py',
    '../_base_/runtimes/classification.py',
]

pipeline = [
    dict(type='Resize', scale=14, interpolation='area'),
    dict(type='Resize', scale=32),
    dict(type='PackInputs'),
]
train_dataloader = dict(dataset=dict(pipeline=pipeline))
val_dataloader = dict(dataset=dict(pipeline=pipeline))
test_dataloader = val_dataloader
