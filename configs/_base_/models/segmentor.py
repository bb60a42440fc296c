# Settings shared by all segmentors. The config that adds a dataset sets the sizes and classes.
model = dict(
    type='FastEncoderDecoder',
    data_preprocessor=dict(
        type='AsyncSegDataPreProcessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        seg_pad_val=255,
    ),
)
