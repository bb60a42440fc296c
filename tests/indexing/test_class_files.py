import json

import numpy as np
import pytest

from spformer_mm.indexing.class_files import ClassEntry, build_labels, read_classes

from .files import write

NAMES = ('red', 'a, b', 'traffic light')
COLORS = (0x010203, 0x040506, 0x0708FF)


@pytest.mark.parametrize(
    'text',
    [
        '# my classes\nred\na, b\n\ntraffic light  # rare',
        'Class names\nred\n"a, b"\ntraffic light',
        'Classes of the survey\nred\na, b\ntraffic light',
        'Mine:\nred\na, b\ntraffic light',
        'Pixel Value, Class\n0, red\n1, a, b\n2, traffic light',
        'Survey 2024;;\n;;\nName;ID;Note\ntraffic light;2.0;x\nred;0.0;\na, b;1.0;\n;;',
        'sep=,\n"id","name",\n"0","red",\n"1","a, b",\n"2","traffic light",',
        'label\tname\n0\tred\n1\ta, b\n2\ttraffic light\n255\tvoid',
        'Nr;Klasse\n0;red\n1;a, b\n2;traffic light',
        '0: red\n1: a, b\n2: traffic light',
        'traffic light=2\nred=0\na, b=1',
    ],
)
def test_parse_names(text):
    labels = read_classes(write('classes.txt', text))
    assert (labels.classes, labels.ids, labels.colours) == (NAMES, (), ())


@pytest.mark.parametrize(
    'text',
    [
        'name, r, g, b\nred, 1, 2, 3\n"a, b", 4, 5, 6\ntraffic light, 7, 8, 255',
        'B;G;R;Class\n3;2;1;red\n6;5;4;a, b\n255;8;7;traffic light',
        'class,color\nred,010203\n"a, b","(4, 5, 6)"\ntraffic light,7,8,255',
        '#010203 red\n#040506 a, b\n#0708FF traffic light',
    ],
)
def test_parse_colors(text):
    labels = read_classes(write('classes.txt', text))
    assert (labels.classes, labels.colours) == (NAMES, COLORS)


@pytest.mark.parametrize(
    'content',
    [
        NAMES,
        {str(n): NAMES[n] for n in (2, 0, 1)},
        {NAMES[n]: n for n in (2, 0, 1)},
        {
            'classes': [
                {'title': n, 'color': f'#{c:06x}'} for n, c in zip(NAMES, COLORS, strict=True)
            ]
        },
    ],
)
def test_parse_json(content):
    assert read_classes(write('classes.json', json.dumps(content))).classes == NAMES


@pytest.mark.parametrize(
    'names', [('red', 'green', 'blue'), ('grade 0', 'grade 1'), ('table', '1 euro', '2 euro')]
)
def test_names_resembling_headers_or_ids(names):
    assert read_classes(write('classes.txt', '\n'.join(names))).classes == names


@pytest.mark.parametrize('seed', range(20))
def test_as_text_round_trip(seed):
    rng = np.random.default_rng(seed)
    names = ['sky', 'traffic light', *rng.choice(['sky', 'road', '__ignore__'], 4).tolist()]
    ids, colors = (rng.choice(limit, 6, replace=False).tolist() for limit in (250, 1 << 24))
    rows = zip(
        names, ids if seed % 3 else [None] * 6, colors if seed % 3 < 2 else [None] * 6, strict=True
    )
    labels = build_labels([ClassEntry(*row) for row in rows])
    actual = read_classes(write('classes.txt', labels.to_text()))
    assert (actual.classes, actual.ids, actual.by_color) == (
        labels.classes,
        labels.ids,
        labels.by_color,
    )
