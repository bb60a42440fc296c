# SPNet-lite on ROOT/{train,val}/CLASS/*, where ROOT is --data-root.
_base_ = 'imagenet_lite.py'

model = dict(head=dict(num_classes=None))
train_dataloader = dict(
    batch_size=32, num_workers=4, dataset=dict(type='ClassFolderDataset', data_root=None)
)
val_dataloader = dict(
    batch_size=32, num_workers=4, dataset=dict(type='ClassFolderDataset', data_root=None)
)
test_dataloader = val_dataloader
val_evaluator = dict(topk=(1,))
test_evaluator = val_evaluator
optim_wrapper = dict(optimizer=dict(lr=0.0125))
auto_scale_lr = dict(base_batch_size=32)
