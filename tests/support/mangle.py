"""Seeded damage to well-formed bytes, which gets further into a decoder than noise does."""

EDGES = [0, 1, 2, -1, -2, 7, 255, 2**20, 2**31 - 1, -(2**31)]
LONG_EDGES = [*EDGES, 2**32, 2**32 + 1, 2**33, 2**62, 2**63 - 1, -(2**63)]


def mangle(random, data, *, keep_length=False):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 4])):
        at = random.randrange(len(data) + 1)
        match random.randrange(3 if keep_length else 6):
            case 0 if at < len(data):
                data[at] ^= 1 << random.randrange(8)
            case 1 if at + 4 <= len(data):
                data[at : at + 4] = random.choice(EDGES).to_bytes(4, signed=True)
            case 2 if at + 8 <= len(data):
                data[at : at + 8] = random.choice(LONG_EDGES).to_bytes(8, signed=True)
            case 3:
                del data[at:]
            case 4:
                del data[at : at + random.randrange(1, 9)]
            case 5:
                data[at:at] = random.randbytes(random.randrange(1, 9))
    return bytes(data)
