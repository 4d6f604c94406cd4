from bs4 import BeautifulSoup


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def fields_of(html, selector="main form[method=post], form[hx-post]"):
    """What a browser would send for a form that nobody has touched. Repeated names give lists."""
    sent = {}
    for field in parsed(html).select_one(selector).select("input[name], select[name], textarea[name]"):
        if field.find_parent("template") or field.get("type") == "file" or "__prefix__" in field["name"]:
            continue
        if field.name == "select":
            option = field.select_one("[selected]") or field.option
            value = option.get("value", option.text) if option else ""
        elif field.name == "textarea":
            value = field.text.removeprefix("\n")
        elif field.get("type") == "checkbox" and not field.has_attr("checked"):
            continue
        else:
            value = field.get("value", "on" if field.get("type") == "checkbox" else "")
        sent.setdefault(field["name"], []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in sent.items()}


def errors_of(html):
    """By the label of the field that each stands by."""
    return {
        error.parent.select_one("label, legend").text: error.text
        for error in parsed(html).select(".field > .error")
    }
