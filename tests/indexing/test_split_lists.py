"""A split list is obeyed or rejected, and words in image names define splits."""

import json

import pytest

from spformer_mm.indexing.index import index_dataset
from spformer_mm.indexing.meta import SplitRecord

from .files import ROOT, assert_rejected, get_names_by_split, scene, write, write_dataset

NAMES = [f'IMG_{n}' for n in range(6)]
TEST_NAMES = NAMES[4:]


def write_images():
    write_dataset('images/IMG_{n}.png', 'masks/IMG_{n}_mask.png', count=3)


def format_lines(template):
    return ''.join(f'{template.format(name)}\n' for name in TEST_NAMES)


@pytest.mark.parametrize(
    'file, text',
    [
        ('test.txt', format_lines('"{}.png"')),
        ('test.txt', format_lines("'{}',")),
        ('test.txt', '\ufeff# held back\n\n' + format_lines('C:\\my data\\images\\{}.PNG\r')),
        ('test.txt', format_lines('images/{0}.jpg masks/{0}_mask.png')),
        ('test.txt', format_lines('masks/{}_mask.png')),
        ('Test_List.txt', format_lines('{}\t3')),
        ('lists/testing-ids.lst', format_lines('{}')),
        ('my_final_test.txt', format_lines('{}')),
        ('test.csv', 'row,filename\n' + format_lines('0,{}.png')),
        ('test.csv', 'image_id;label\n' + format_lines('{};1')),
        ('test_files.json', json.dumps(TEST_NAMES)),
        ('test.yaml', format_lines('- {}.png')),
        ('splits.json', json.dumps({'train': NAMES[:4], 'test': TEST_NAMES})),
        ('split.txt', format_lines('{} test')),
        ('metadata.csv', 'name,subset\n' + format_lines('{},Test')),
    ],
)
def test_list_spellings(file, text):
    write_images(), write(file, text)
    names = get_names_by_split(index_dataset(ROOT, None))
    assert names['test'] == TEST_NAMES and sorted(names['train'] + names['val']) == NAMES[:4]


@pytest.mark.parametrize(
    'file, text, cause',
    [
        ('test.txt', 'IMG_4\nIMG_55\n', '1 of its 2 entries match no image'),
        ('val.txt', 'a\nb\n', '2 of its 2 entries match no image'),
        ('val.txt', 'IMG_4.png, IMG_5.png\n', 'one image per line'),
        ('val.txt', 'IMG_4 IMG_5\n', 'one image per line'),
        ('my_test.txt', 'IMG_4\nIMG_55\n', 'IMG_55'),
        ('test.json', '[4, 5]', 'match no image'),
        ('splits.csv', 'IMG_4,0\n', 'names no split'),
        ('splits.json', '[{"val": ["IMG_4"]}]', 'expected a list of image names'),
    ],
)
def test_invalid_lists(file, text, cause):
    write_images(), write(file, text)
    assert_rejected(file, cause)


def test_other_text_files_are_not_lists():
    write_images(), write('train_log.txt', 'epoch 1\n'), write('metadata.csv', 'name\nIMG_4\n')
    assert sum(map(len, index_dataset(ROOT).samples.values())) == 6


def test_several_folds_are_rejected():
    write_images(), write('val_fold_a.txt', 'IMG_4\n'), write('val_fold_b.txt', 'IMG_5\n')
    assert_rejected('val_fold_a.txt', 'val_fold_b.txt')


def test_lists_beside_split_directories():
    write_dataset('images/{split}/{n}.png', 'masks/{split}/{n}.png', count=3)
    write('val.txt', '3\n4\n5\n'), write('test.txt', '2\n')
    expected = {'train': ['0', '1'], 'val': ['3', '4', '5'], 'test': ['2']}
    assert get_names_by_split(index_dataset(ROOT, None)) == expected
    write('val.txt', '3\n'), write('train.txt', '0\n1\n4\n')
    assert_rejected('train.txt', '4.png as train')


def test_image_in_two_lists_is_not_trained_on():
    write_images(), write('train.txt', '\n'.join(NAMES[:5])), write('val.txt', format_lines('{}'))
    assert get_names_by_split(index_dataset(ROOT)) == {'train': NAMES[:4], 'val': TEST_NAMES}


def test_lists_apply_to_class_directories():
    for n in range(8):
        write(f'images/{"ab"[n % 2]}/{n // 2}.png', scene(n)[0])
    write('meta/test.txt', 'a/0\nb/3\n')
    images = [s.image for s in index_dataset(ROOT, None, task='classification').samples['test']]
    assert images == [ROOT / 'images/a/0.png', ROOT / 'images/b/3.png']


def test_name_words_apply_despite_an_unprefixed_name():
    write_dataset('images/{split}_{n}.png', 'masks/{split}_{n}.png', ('test', 'train'), count=4)
    write('images/extra.png', scene(9)[0]), write('masks/extra.png', scene(9)[1])
    index = index_dataset(ROOT, None)
    assert get_names_by_split(index)['test'] == [f'test_{n}' for n in range(4)]
    assert 'extra.png' in ''.join(index.notes)


def test_legacy_run_resumes_with_the_list_rules_that_it_had():
    write_images(), write('test.txt', format_lines('"{}.png"')), write('val.txt', 'IMG_0\nmissing')
    record = SplitRecord(uses_legacy_lists=True)
    for _ in range(2):  # The second resume starts from a checkpoint of the first.
        index = index_dataset(ROOT, held_out='', split_record=record, resume=True)
        assert get_names_by_split(index) == {'train': NAMES[1:], 'val': NAMES[:1]}
        record = index.meta.split_record
