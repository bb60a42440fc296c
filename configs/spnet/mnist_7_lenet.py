_base_ = 'mnist_14_lenet.py'

pipeline = [
    dict(type='Resize', scale=7, interpolation='area'),
    dict(type='Resize', scale=32),
    dict(type='PackInputs'),
]
train_dataloader = dict(dataset=dict(pipeline=pipeline))
val_dataloader = dict(dataset=dict(pipeline=pipeline))
test_dataloader = val_dataloader
