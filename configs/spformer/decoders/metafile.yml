# Written by `python -m benchmarks.model_index`.
# FLOPs are executed multiply-accumulates for one input. No weights are published.
Models:
- Name: spformer_decoders_ade20k_s16_deeplabv3plus
  Config: configs/spformer/decoders/ade20k_s16_deeplabv3plus.py
  Metadata:
    Parameters: 26245174
    FLOPs: 40077632512
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_decoders_ade20k_s16_fpn
  Config: configs/spformer/decoders/ade20k_s16_fpn.py
  Metadata:
    Parameters: 24603846
    FLOPs: 41855427584
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_decoders_ade20k_s16_segformer
  Config: configs/spformer/decoders/ade20k_s16_segformer.py
  Metadata:
    Parameters: 23526086
    FLOPs: 40114791424
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_decoders_ade20k_s16_segmenter
  Config: configs/spformer/decoders/ade20k_s16_segmenter.py
  Metadata:
    Parameters: 26558124
    FLOPs: 39313734656
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_decoders_ade20k_s16_setr
  Config: configs/spformer/decoders/ade20k_s16_setr.py
  Metadata:
    Parameters: 24022678
    FLOPs: 36609926144
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
- Name: spformer_decoders_ade20k_s16_upernet
  Config: configs/spformer/decoders/ade20k_s16_upernet.py
  Metadata:
    Parameters: 30542022
    FLOPs: 87899579392
    Input Size: [512, 512]
  Results:
  - {Task: Semantic Segmentation, Dataset: ADE20K, Metrics: null}
