"""Protobuf's text format, read without TI's schema."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from google.protobuf.text_format import ParseError, Tokenizer

_CLOSERS = {"{": "}", "<": ">"}


@dataclass
class Message:
    values: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    blocks: list[tuple[str, "Message"]] = field(default_factory=list)

    def everywhere(self, *keys: str) -> Iterator[str]:
        """The values of these fields, at any depth."""
        for key in keys:
            yield from self.values[key]
        for _, block in self.blocks:
            yield from block.everywhere(*keys)


def parse(text: str) -> Message:
    """Raises ValueError, with the line and column."""
    try:
        return _message(Tokenizer(text.split("\n")), "")
    except (ParseError, RecursionError) as error:
        raise ValueError(str(error)) from error


def _message(tokens: Tokenizer, closer: str) -> Message:
    message = Message()
    while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
        if tokens.AtEnd():
            raise ValueError(f"a {closer} is missing at the end")
        key = tokens.ConsumeIdentifier()
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                _field(tokens, key, message)
        else:
            _field(tokens, key, message)
    return message


def _field(tokens: Tokenizer, key: str, message: Message) -> None:
    token = tokens.token
    if token in _CLOSERS:
        tokens.NextToken()
        message.blocks.append((key, _message(tokens, _CLOSERS[token])))
    elif token[:1] in ("'", '"'):
        message.values[key].append(tokens.ConsumeString())
    elif token.lstrip("+-.")[:1].isalnum():
        message.values[key].append(token)
        tokens.NextToken()
    else:
        raise tokens.ParseError(f"{key} has no value")
    if not tokens.TryConsume(","):
        tokens.TryConsume(";")
