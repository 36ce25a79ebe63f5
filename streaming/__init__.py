"""Hot updates through Kafka: the messages, a publisher, and the consumer that applies them."""

from tiffin.streaming.messages import ContextMessage, ItemMessage, Message
from tiffin.streaming.publisher import Publisher

__all__ = ["ContextMessage", "ItemMessage", "Message", "Publisher"]
