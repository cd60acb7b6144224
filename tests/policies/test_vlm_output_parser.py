import json

import pytest

from wandersplat.policies.base import Step
from wandersplat.policies.vlm.output_parser import is_bae_output_final, parse_action_word, parse_bae_output

TAG = "<action><FWD>,<LEFT>,<FWD>,<FWD>,<RIGHT>,<STOP></action>"
TAG_ACTIONS = [1, 2, 1, 1, 3, 0]
JSON_REPLY = json.dumps({"vlnce": TAG})
OTHER_TAG = "<action>3,3,3,3,3,3</action>"
OTHER_ACTIONS = [3] * 6
SHORT_TAG = "<action>1</action>"

PARSER_CASES = [
    (JSON_REPLY, TAG_ACTIONS),
    (f"Sure! {JSON_REPLY[:-2]}", TAG_ACTIONS),
    ("<Action>\n+1, left ,< fwd >,01,3,-0</ACTION>", TAG_ACTIONS),
    (JSON_REPLY.replace("/", "\\/"), TAG_ACTIONS),
    (OTHER_TAG + JSON_REPLY, TAG_ACTIONS),
    (SHORT_TAG + JSON_REPLY, TAG_ACTIONS),
    (OTHER_TAG + TAG, OTHER_ACTIONS),
    (OTHER_TAG + "{}" + JSON_REPLY, OTHER_ACTIONS),
    (OTHER_TAG + json.dumps({"state": {}, "vlnce": TAG}), OTHER_ACTIONS),
    (OTHER_TAG + json.dumps({"vlnce": [TAG]}), OTHER_ACTIONS),
    (OTHER_TAG + json.dumps({"vlnce": SHORT_TAG}), OTHER_ACTIONS),
    (SHORT_TAG + TAG, None),
    (json.dumps({"vlnce": SHORT_TAG + TAG}), None),
    ('{"vlnce": "1,2,1,1,3,0"}', None),
    (TAG.replace(",<STOP>", ""), None),
    (TAG.replace("<STOP>", "0,0"), None),
    (TAG.replace("<STOP>", "0,"), None),
    *[(TAG.replace("<LEFT>", item), None) for item in ("<2>", "<<LEFT>>", "<LEFT", "turn_left", "4", "-1", "2.0", "")],
    *[(text, None) for text in ("", "{", "}{", "{}", TAG[:-1])],
]


@pytest.mark.parametrize(("reply", "expected_actions"), PARSER_CASES)
def test_bae_parser_follows_gn0(reply, expected_actions):
    assert parse_bae_output(reply) == expected_actions


def test_bae_parser_matches_the_parity_samples(shared):
    samples = json.loads(shared("samples/gn0-parity/bae_replies.json").read_text())
    actions = {sample["name"]: parse_bae_output(sample["reply"]) for sample in samples}
    assert actions == {sample["name"]: sample["actions"] for sample in samples}


def test_early_stopping_never_changes_the_parsed_actions():
    for reply, expected_actions in PARSER_CASES:
        for length in range(len(reply)):
            if is_bae_output_final(reply[:length]):
                assert parse_bae_output(reply[:length]) == expected_actions
    assert is_bae_output_final(JSON_REPLY)


@pytest.mark.parametrize(
    ("reply", "expected_actions"), [(" Left.", [Step.LEFT]), ("left or right", None), ("bright", None), ("", None)]
)
def test_word_parser_requires_exactly_one_action(reply, expected_actions):
    assert parse_action_word(reply) == expected_actions
