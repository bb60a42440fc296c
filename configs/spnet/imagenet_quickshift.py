_base_ = 'imagenet.py'

pack = dict(type='PackSuperpixels', method='quickshift', n=784)
train_dataloader = dict(dataset=dict(pipeline=[*_base_.train_pipeline[:-1], pack]))
val_dataloader = dict(dataset=dict(pipeline=[*_base_.test_pipeline[:-1], pack]))
test_dataloader = val_dataloader
