// One column of the panel: its names as options, a box that filters them, and the keys that choose among them.
// A value is a list of names, null for "can't tell", or undefined while there is no answer.

import { counted, element } from "./elements.js";

const KEYS = "1234567890";
const MOST_IN_LISTED_ORDER = 12; // up to this many names keep their places, so that their keys can be learned
const SHOWN_WITH_SUGGESTIONS = 8;
const SHOWN_WITHOUT = 20;
const KIND_HINTS = { one: "one name", set: "all that hold", ordered: "low to high" };

const fold = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase().trim();

export class ColumnEditor {
  /**
   * `events` has addName(header, name, place), which resolves to the stored name, and is told of what happens by
   * clicked(editor, option), answered(editor) and changed().
   */
  constructor(column, events) {
    this.column = column;
    this.events = events;
    this.input = element("input", { placeholder: "Type to find or add", autocomplete: "off", spellcheck: false });
    this.input.ariaLabel = `Find or add a name in ${column.header}`;
    this.list = element("div", { className: "options", role: "listbox", ariaLabel: column.header });
    this.list.ariaMultiSelectable = this.isSet;
    this.more = element("p", { className: "more" });
    const hint = element("small", {}, KIND_HINTS[column.kind]);
    const heading = element("div", { className: "heading" }, element("h2", {}, column.header), hint, this.input);
    this.root = element("section", { className: "column" }, heading, this.list, this.more);
    this.input.addEventListener("input", () => this.filter(this.input.value));
  }

  get isSet() {
    return this.column.kind === "set";
  }

  get query() {
    return this.input.value;
  }

  get valueText() {
    if (this.value === undefined) return "…";
    return this.value === null ? "can’t tell" : this.value.join(", ") || "none";
  }

  /** Begin a picture. `probabilities` is a Map by name, which may be empty; `suggested` lists the model's names. */
  begin(value, probabilities, suggested) {
    this.value = value;
    this.suggested = suggested;
    this.firstNames = [...(value ?? []), ...suggested];
    this.probabilities = probabilities;
    this.filter("");
  }

  filter(query) {
    this.input.value = query;
    // A typing error and Enter must not add a name.
    const hasTarget = query.startsWith("+") || (query && !this.filteredOptions()[0]?.newName);
    this.cursor = hasTarget ? 0 : -1;
    this.render();
  }

  /** Act on a key. Returns false if it means nothing here. */
  async press(key) {
    const byKey = this.options.find((option) => option.key === key);
    if (key === "ArrowDown" || key === "ArrowUp") {
      this.move(key === "ArrowDown" ? 1 : -1);
    } else if (key === "Escape") {
      this.filter("");
    } else if (key === "Enter" && this.query) {
      await this.choose(this.options[this.cursor]);
    } else if (key === " " && !this.query) {
      await this.choose(this.options[this.cursor]);
    } else if (byKey) {
      await this.choose(byKey);
    } else if (key === "Backspace") {
      this.filter([...this.query].slice(0, -1).join(""));
    } else if (key.length === 1) {
      this.filter(this.query + key);
    } else {
      return false;
    }
    return true;
  }

  move(step) {
    const from = this.cursor >= 0 ? this.cursor : this.options.findIndex((option) => this.isChosen(option));
    this.cursor = Math.min(Math.max(from + step, 0), this.options.length - 1);
    if (!this.isSet && !this.query) {
      this.value = this.options[this.cursor].value;
    }
    this.render();
  }

  async choose(option) {
    if (!option) return;
    const { newName, place } = option;
    const value = newName ? [await this.events.addName(this.column.header, newName, place)] : option.value;
    const isTick = this.isSet && value?.length === 1;
    if (isTick) {
      const others = (this.value ?? []).filter((name) => name !== value[0]);
      this.value = this.value?.includes(value[0]) && !this.query ? others : [...others, value[0]];
    } else {
      this.value = value;
    }
    if (this.query) {
      this.filter("");
    } else {
      this.cursor = isTick && this.cursor >= 0 ? this.options.indexOf(option) : -1;
      this.render();
    }
    if (!isTick) this.events.answered(this);
  }

  isChosen(option) {
    if (option.newName || this.value === undefined) return false;
    if (option.value === null || this.value === null) return option.value === this.value;
    return option.value.length ? this.value.includes(option.value[0]) : this.value.length === 0;
  }

  rankedNames() {
    const { names, kind } = this.column;
    if (names.length <= MOST_IN_LISTED_ORDER || kind === "ordered") return names;
    const weight = (name) => this.probabilities.get(name) ?? Number(this.firstNames.includes(name));
    return names.toSorted((a, b) => weight(b) - weight(a));
  }

  /** The options for what is typed: exact matches first, then names that start with it, then a new name. */
  filteredOptions() {
    const isAdding = this.query.startsWith("+");
    const typed = (isAdding ? this.query.slice(1) : this.query).trim();
    const wanted = fold(typed);
    const rank = (name) => (fold(name) === wanted ? 0 : fold(name).startsWith(wanted) ? 1 : 2);
    const matches = this.rankedNames().filter((name) => (isAdding ? rank(name) === 0 : fold(name).includes(wanted)));
    matches.sort((a, b) => rank(a) - rank(b));
    const options = matches.slice(0, SHOWN_WITHOUT).map((name) => ({ text: name, value: [name] }));
    if (typed && !matches.some((name) => name.toLowerCase() === typed.toLowerCase())) {
      options.push(...this.addingOptions(typed));
    }
    return options;
  }

  /** A name on a scale can go in any place. */
  addingOptions(newName) {
    const { names, kind } = this.column;
    const text = `Add “${newName}”`;
    if (kind !== "ordered") return [{ text, newName, isOther: true }];
    const places = [`below ${names[0]}`, ...names.map((name) => `above ${name}`)];
    return places.map((where, place) => ({ text: `${text} ${where}`, newName, place, isOther: true }));
  }

  unfilteredOptions() {
    const ranked = this.rankedNames();
    const isLong = ranked !== this.column.names;
    const most = isLong && this.probabilities.size ? SHOWN_WITH_SUGGESTIONS : SHOWN_WITHOUT;
    const kept = new Set([...this.firstNames, ...(this.value ?? [])]);
    const names = ranked.filter((name, place) => place < most || kept.has(name));
    // Where a name starts with a digit, digits are for typing.
    const hasKeys = !this.column.names.some((name) => /^\d/.test(name));
    const keys = hasKeys ? KEYS.slice(0, this.isSet ? 9 : 10) : "";
    const options = names.map((name, place) => ({ text: name, value: [name], key: keys[place] }));
    if (this.isSet) options.push({ text: "None of these", value: [], key: hasKeys ? "0" : "-", isOther: true });
    options.push({ text: "Can’t tell", value: null, key: "?", isOther: true });
    return options;
  }

  render() {
    this.options = this.query ? this.filteredOptions() : this.unfilteredOptions();
    this.list.replaceChildren(...this.options.map((option, place) => this.optionElement(option, place)));
    const hidden = this.column.names.length - this.options.filter((option) => !option.isOther).length;
    if (this.query) {
      const hint = this.cursor < 0 ? "No name matches. Press ↓ and Enter to add it." : "Enter takes the outlined one.";
      this.more.textContent = this.options.length ? hint : "Type the new name.";
    } else {
      this.more.textContent = hidden ? `Type to find ${counted(hidden, "other name")}.` : "";
    }
    this.events.changed();
  }

  optionElement(option, place) {
    const made = element("div", { className: "option", role: "option", ariaSelected: this.isChosen(option) });
    made.classList.toggle("other", Boolean(option.isOther));
    made.classList.toggle("cursor", place === this.cursor);
    if (option.key) made.append(element("kbd", {}, option.key));
    made.append(element("bdi", {}, option.text));
    const percent = option.isOther ? 0 : Math.round(100 * (this.probabilities.get(option.text) ?? 0));
    if (percent) {
      made.append(element("small", {}, `${percent}%`));
      made.style.setProperty("--share", `${percent}%`);
    } else if (!option.isOther && this.suggested.includes(option.text)) {
      made.append(element("small", {}, "model"));
      made.style.setProperty("--share", "100%");
    }
    made.addEventListener("click", () => this.events.clicked(this, option));
    return made;
  }
}
