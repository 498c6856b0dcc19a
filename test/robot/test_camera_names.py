import pytest

from vla_ros.robot.camera_names import in_order, match_cameras, same_name, same_view, shared_words

ALOHA = ["cam_low", "cam_right_wrist", "cam_high", "cam_left_wrist"]
DROID = [
    "observation/exterior_image_2_left",
    "observation/exterior_image_1_left",
    "wrist_image_left",
]


@pytest.mark.parametrize(
    ("cameras", "names", "expected"),
    [
        (["image0", "image1", "image2"], ALOHA, [2, 3, 1]),
        (["camera1", "camera2", "camera3", "camera4"], ALOHA, [2, 3, 1, None]),
        (["handeye", "laptop"], DROID, [2, 1]),
        (["front", "side", "gripper"], DROID, [None, None, 2]),
        (["front", "wrist"], ["cam_low", "hand_a", "hand_b"], [None, None]),
    ],
)
def test_a_view_matches_only_where_it_is_certain(cameras, names, expected):
    found = match_cameras(cameras, names, same_view)
    assert [names.index(found[c]) if c in found else None for c in cameras] == expected


def test_a_name_matches_only_where_it_is_certain():
    keys = ["observation.images.Top", "left.wrist", "right.wrist"]
    assert match_cameras(["top", "wrist"], keys, same_name) == {"top": keys[0]}


def test_a_skipped_slot_keeps_the_others_in_their_places():
    slots, topics = ["image0", "image1", "image2"], ["/right_hand", "/left_hand"]
    found = match_cameras(slots, topics, shared_words, in_order, skip=["image0"])
    assert found == {"image1": "/left_hand", "image2": "/right_hand"}


def test_earlier_rules_win():
    topics = ["/usb/image_raw", "/overhead/image_raw", "/hand/image_raw"]
    found = match_cameras(["wrist", "side", "top"], topics, shared_words, in_order)
    assert found == {"wrist": topics[2], "side": topics[0], "top": topics[1]}
