"""The result as one file: the new frames, with the source's tracks, chapters and tags."""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import av

from upscale_cli.video.clip import Clip
from upscale_cli.video.encoding import Encoding
from upscale_cli.video.formats import MKV, Container
from upscale_cli.video.tracks import Fate, Track, attach_cover, carrier

# Tags that tell of the old file's coding, and those that a player needs even when the rest are stripped.
_STALE = re.compile(
    r"(_statistics.*|bps|duration|number_of_.*|alpha_mode|rotate|.*_brands?|minor_version)(-\w+)?", re.I
)
_NEEDED = ("language", "filename", "mimetype")


def mux(
    path: Path,
    container: Container,
    encoding: Encoding,
    frames: Iterable[av.Packet],
    clip: Clip,
    tracks: Sequence[Track],
    credit: str | None,
) -> None:
    """Without a `credit`, which says what enlarged the video, tags are stripped."""

    def kept(tags: Mapping[str, str]) -> dict[str, str]:
        return {
            k: v for k, v in tags.items() if (not _STALE.fullmatch(k) if credit else k.lower() in _NEEDED)
        }

    with clip.open() as source:
        tags = kept(source.metadata)
        options = {}
        if container.muxer in ("mp4", "mov"):
            # QuickTime's classic tags are the ones that players show, but have no place for a phone's keys.
            keyed = any(key.startswith("com.") for key in tags)
            options["movflags"] = (
                "faststart" + "+use_metadata_tags" * keyed
            )  # so that it plays as it downloads
        with av.open(path, "w", container.muxer, container_options=options) as result:
            result.metadata.update(tags | ({"encoding_tool": credit} if credit else {}))
            result.set_chapters(source.chapters())
            # This encoder codes nothing. Set up as those that did, it gives the muxer their header.
            video = result.add_stream(encoding.codec.encoder, encoding.rate)
            assert isinstance(video, av.VideoStream)
            encoding.configure(video.codec_context)
            video.time_base = encoding.tick
            if encoding.codec.name == "hevc" and container.muxer != "matroska":
                video.codec_context.codec_tag = "hvc1"  # the only one that Apple's players open
            old = source.streams[clip.index]
            video.metadata.update({k: v for k, v in kept(old.metadata).items() if k.lower() != "encoder"})
            video.disposition = old.disposition
            carriers = {}
            for track in tracks:
                stream = source.streams[track.index]
                if track.fate is Fate.COPIED and track.kind == "cover" and container is MKV:
                    attach_cover(stream, clip, result)
                elif track.fate is not Fate.LOST:
                    carriers[track.index] = carried = carrier(track)(stream, result, container)
                    carried.stream.metadata.clear()
                    carried.stream.metadata.update(kept(stream.metadata))
            result.start_encoding()

            def pictures() -> Iterator[av.Packet]:
                for packet in frames:
                    packet.stream, packet.time_base = video, encoding.tick
                    yield packet

            def others() -> Iterator[av.Packet]:
                for packet in source.demux([source.streams[index] for index in carriers]) if carriers else []:
                    yield from carriers[packet.stream.index].packets(packet)  # type: ignore[union-attr]

            for packet in heapq.merge(pictures(), others(), key=lambda p: float((p.dts or 0) * p.time_base)):
                result.mux_one(packet)
