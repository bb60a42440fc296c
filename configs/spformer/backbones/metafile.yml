# Written by `python -m benchmarks.model_index`.
# FLOPs are executed multiply-accumulates for one input. No weights are published.
Models:
- Name: spformer_backbones_ade20k_resnet50
  Config: configs/spformer/backbones/ade20k_resnet50.py
  Metadata:
    Parameters: 23985446
    FLOPs: 35463462912
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_backbones_ade20k_swin_t
  Config: configs/spformer/backbones/ade20k_swin_t.py
  Metadata:
    Parameters: 27699120
    FLOPs: 26186180480
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
