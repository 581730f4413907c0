import json
import random

from msgspec import Raw

from warlockd.daemon.api import outbox
from warlockd.daemon.api.outbox import Outbox, PartPool, encode_answer


def test_answers_arrive_whole_however_they_are_cut_and_leave_no_memory_behind(monkeypatch):
    monkeypatch.setattr(outbox, "_LONG", 8)
    monkeypatch.setattr(outbox, "_CHUNK", 13)
    chance, pool = random.Random(1), PartPool()
    texts = ["".join(chance.choices('a\0\n"\\é😀', k=length)) for length in range(30)]
    boxes = {Outbox(pool): ([], bytearray()) for _ in range(3)}

    def send(box):
        chunk = box.peek()[: chance.randrange(1, 80)]
        boxes[box][1].extend(chunk)
        box.consume(len(chunk))

    for _ in range(3000):
        box = chance.choice(list(boxes))
        if chance.random() < 0.1:
            body = {"output": chance.choice(texts), "result": [chance.choice(texts)], "number": 1}
            box.add(encode_answer("\0", "ok", {**body, "result": Raw(json.dumps(body["result"]).encode())}))
            box.commit()
            boxes[box][0].append({"v": 1, "ref": "\0", "ok": body})
        send(box)
    for box, (expected, received) in boxes.items():
        while box.is_sending:
            send(box)
        assert list(map(json.loads, received.splitlines())) == expected and box.backlog == 0
    assert pool.size == 0


def test_a_long_value_is_not_copied():
    result, output = b"1" * 10**5, "x" * 10**5
    parts = encode_answer(1, "ok", {"result": Raw(result), "output": output})
    assert parts[1] is result and parts[3] is output
