"""Runs seeded random sequences of AMQP calls on RabbitMQ 3.13 and Leveret, and compares all that they say.

A broker that is not given by its URLs is started here: RabbitMQ from conda-forge, which needs micromamba.
The sequences run in a virtual host of their own. Exits with 1 if the brokers disagree.
"""

import argparse
import contextlib
import secrets
import signal
import sys
import tempfile
from pathlib import Path

import brokers
from lockstep import Broker, DisagreementError, Lockstep
from sequence import Sequence

# The brokers do some things in the background, and a step can overtake them. So a disagreement counts
# only if it stays when the sequence is replayed with these pauses.
PAUSES_SECONDS = [0, 0.01, 0.04]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/clients/differential/run", description=__doc__)
    urls = ("AMQP_URL", "HTTP_URL")
    parser.add_argument("--leveret", type=Path, help="the binary to start (default: build one)")
    parser.add_argument("--leveret-at", nargs=2, metavar=urls, help="use a Leveret that runs already")
    parser.add_argument("--rabbitmq-at", nargs=2, metavar=urls, help="use a RabbitMQ that runs already")
    parser.add_argument("--mirrored", action="store_true", help="keep Leveret's queues on n2 and n3, and use n1")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many sequences to run; 1 prints every step")
    parser.add_argument("--steps", type=int, default=40, help="the length of a sequence")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first disagreement")
    return parser.parse_args()


def start(stack: contextlib.ExitStack, options: argparse.Namespace) -> list[Broker]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="leveret-differential-")))
    if not options.rabbitmq_at:
        ports = brokers.Ports.free()
        brokers.start_rabbitmq(stack, "3.13", folder, ports, 1, plugins=["management"])
        options.rabbitmq_at = ports.amqp_url(0), ports.http_url(0)
    if not options.leveret_at:
        ports, binary = brokers.Ports.free(), options.leveret or brokers.build_leveret()
        brokers.start_leveret(stack, binary, folder / "leveret", ports, 3 if options.mirrored else 1)
        options.leveret_at = ports.amqp_url(0), ports.http_url(0)
    vhost = f"differential-{secrets.token_hex(4)}"
    rabbitmq = Broker(options.rabbitmq_at[0], options.rabbitmq_at[1], vhost)
    leveret = Broker(options.leveret_at[0], options.leveret_at[1], vhost)
    for broker in rabbitmq, leveret:
        broker.manage("PUT", "vhosts/{vhost}", {})
        stack.callback(broker.manage, "DELETE", "vhosts/{vhost}")
    if options.mirrored:
        leveret.mirroring = {"ha-mode": "nodes", "ha-params": ["n2", "n3"]}
        leveret.set_policy("mirrored", "", {}, priority=0)
    return [rabbitmq, leveret]


def attempt(pair: list[Broker], seed: int, steps: int, pause_seconds: float) -> tuple[list[str], str | None]:
    """Returns the steps, and the disagreement that ended them."""
    lockstep = Lockstep(pair, pause_seconds)
    try:
        Sequence(seed, f"{secrets.token_hex(3)}-", lockstep).run(steps)
    except DisagreementError as error:
        return lockstep.log, str(error)
    except OSError as error:
        return lockstep.log, f"a broker did not answer: {error!r}"
    return lockstep.log, None


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    agreed, replayed, failed = 0, [], []
    with contextlib.ExitStack() as stack:
        pair = start(stack, options)
        for seed in range(options.seed, options.seed + options.count):
            for pause_seconds in PAUSES_SECONDS:
                log, disagreement = attempt(pair, seed, options.steps, pause_seconds)
                if not disagreement:
                    break
                calls = [line for line in log if not line.startswith(" ")]
                print(f"seed {seed}, pauses of {pause_seconds} s, after {calls[-1]}\n{disagreement}", flush=True)
            if options.count == 1:
                print("\n".join(log))
            if disagreement:
                failed.append(seed)
                if not options.keep_going:
                    break
            else:
                agreed += 1
                replayed += [seed] if pause_seconds else []
    print(f"{agreed} sequences agree, {len(replayed)} of them only when replayed with pauses: {replayed}")
    if failed:
        print(f"{len(failed)} disagree: {failed}. To see one, pass --seed {failed[0]} --count 1.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
