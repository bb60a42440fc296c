# Pascal-Parts-58 val, for `spformer-mm evaluate-superpixels --dataset`. Its masks hold 0 for the
# background and 1 to 57 for the parts. Only their count matters here, so they are named by index.
_base_ = 'pascal_voc.py'

test_dataloader = dict(
    dataset=dict(
        type='BaseSegDataset',
        metainfo=dict(classes=['background', *(f'part_{number}' for number in range(1, 58))]),
        data_root='data/VOCdevkit/VOC2010',
        data_prefix=dict(seg_map_path='SegmentationPart58'),
        ann_file='ImageSets/SegmentationPart/val.txt',
    )
)
