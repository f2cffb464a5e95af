"""Basic, Multi and Fast Paxos as pure state machines.

Every role is a `Node`: you hand it messages and the time, and carry out the `Effects` it returns.
"""

from coordkit.paxos.acceptor import Acceptor as Acceptor
from coordkit.paxos.basic import Proposer as Proposer
from coordkit.paxos.config import Config as Config
from coordkit.paxos.fast import Coordinator as Coordinator
from coordkit.paxos.fast import FastClient as FastClient
from coordkit.paxos.learner import Learner as Learner
from coordkit.paxos.messages import Ballot as Ballot
from coordkit.paxos.messages import Message as Message
from coordkit.paxos.messages import Record as Record
from coordkit.paxos.messages import Vote as Vote
from coordkit.paxos.multi import Replica as Replica
from coordkit.paxos.node import Effects as Effects
from coordkit.paxos.node import Node as Node
