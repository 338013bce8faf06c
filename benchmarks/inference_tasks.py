"""The texts on which accuracy and speculation are measured."""

PASSAGE = """\
A lighthouse keeper on the north coast kept two logbooks. In the first she wrote what the service \
asked for: the hour at which the lamp was lit, the oil used, the ships that passed and the state \
of the sea. In the second she wrote down the birds. Over thirty-one years she counted 212 species, \
and noted the day on which each was first seen in spring. Nobody read the second book until 1994, \
when a student found that the swallows now arrive nine days earlier than they did in her time.

To repeat the calculation, group the sightings by year and fit a line:

def first_arrivals(sightings):
    earliest = {}
    for species, date in sightings:
        key = (species, date.year)
        if key not in earliest or date < earliest[key]:
            earliest[key] = date
    return earliest

The slope of that line is the change in days per year. It should be read with care, because an \
observer who looks more often will also see the first bird sooner.
"""

_PYTHON = """\
def merge_sorted(left, right):
    result = []
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            result.append(left[i])
            i += 1
        else:
            result.append(right[j])
            j += 1
    result.extend(left[i:])
    result.extend(right[j:])
    return result


def merge_sort(items):
    if len(items) <= 1:
        return items
    middle = len(items) // 2
    return merge_sorted(merge_sort(items[:middle]), merge_sort(items[middle:]))
"""

_JAVASCRIPT = """\
function summarize(orders) {
  var totals = {};
  for (var i = 0; i < orders.length; i++) {
    var order = orders[i];
    if (order.status === "cancelled") {
      continue;
    }
    var amount = order.price * order.quantity - order.discount;
    totals[order.customer] = (totals[order.customer] || 0) + amount;
  }
  return Object.entries(totals).sort((a, b) => b[1] - a[1]);
}
"""

_CLASS = """\
class Inventory:
    def __init__(self):
        self.items = {}
        self.history = []

    def add(self, name, quantity, price):
        if quantity <= 0:
            raise ValueError("quantity must be positive")
        held, _ = self.items.get(name, (0, price))
        self.items[name] = (held + quantity, price)
        self.history.append(("add", name, quantity))

    def remove(self, name, quantity):
        held, price = self.items[name]
        if quantity > held:
            raise ValueError(f"only {held} of {name} are in stock")
        if quantity == held:
            del self.items[name]
        else:
            self.items[name] = (held - quantity, price)
        self.history.append(("remove", name, quantity))

    def low_stock(self, threshold=5):
        return sorted(name for name, (held, _) in self.items.items() if held < threshold)

    def total_value(self):
        return sum(held * price for held, price in self.items.values())

    def report(self):
        lines = [f"{name}: {held} at {price:.2f}" for name, (held, price) in self.items.items()]
        lines.append(f"total: {self.total_value():.2f}")
        return lines
"""

REQUESTS = {
    "rewrite Python": f"Rewrite this code, renaming `result` to `merged`:\n```python\n{_PYTHON}```",
    "rewrite JavaScript": f"Rewrite this code with `let` for `var`:\n```js\n{_JAVASCRIPT}```",
    "rewrite a class": f"Rewrite this code, renaming the class to `Stock`:\n```python\n{_CLASS}```",
    "new code": "Write a Python class for a bank account, with deposits and withdrawals.",
    "explanation": "Explain in detail why the seasons change.",
    "story": "Tell a long story about a fox who learns to sail.",
}
