// Making and updating elements. A string only ever becomes a text node.

const MOST_LISTED = 100;
const SIGNS = { ready: "✓", working: "…", warning: "!", failed: "✕" };

/** @type {WeakMap<Element, {key: string, drawn: string}>} */
const shown = new WeakMap();

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {keyof HTMLElementTagNameMap} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * So that colour is never the only sign.
 * @param {Health} health
 */
export function sign(health) {
  const element = make("span", `sign ${health}`, make("span", "", SIGNS[health]));
  element.role = "img";
  element.ariaLabel = health;
  return element;
}

/**
 * Leaves a selection alone unless the text has changed.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * A button that opens the explanation of `object`.
 * @param {string} object
 * @param {string} className
 * @param {unknown} data
 * @param {(button: HTMLElement) => (Node | string)[]} content
 * @returns {Item}
 */
export function opener(object, className, data, content) {
  /** @param {HTMLElement} button */
  const draw = (button) => {
    button.className = className;
    button.dataset.object = object;
    button.replaceChildren(...content(button));
  };
  return { key: object, tag: "button", data: [className, data], draw };
}

/**
 * @param {string} className
 * @param {string} text
 * @returns {Item}
 */
export function remark(className, text) {
  /** @param {HTMLElement} element */
  const draw = (element) => {
    element.className = className;
    element.textContent = text;
  };
  return { key: `${className} ${text}`, tag: "div", data: null, draw };
}

/**
 * A section with a list in it, which is left out while it has nothing to show.
 * @param {string} title
 * @param {string} summary
 * @param {Item[]} items
 * @returns {Item[]}
 */
export function section(title, summary, items) {
  /** @param {HTMLElement} element */
  const draw = (element) => {
    if (!element.firstChild) element.append(make("h2", ""), make("div", "list"));
    element.ariaLabel = title;
    element.firstElementChild?.replaceChildren(title, make("small", "", summary));
    sync(/** @type {HTMLElement} */ (element.lastChild), capped(items));
  };
  const data = [summary, items.map((item) => [item.key, item.data])];
  return items.length ? [{ key: title, tag: "section", data, draw }] : [];
}

/**
 * A line of a list, with a name, a state, and further lines of `details` beneath them.
 * @param {Row} row
 * @param {string[]} details
 */
export function line({ object, health, name, state }, details) {
  const isOperand = /^(DaemonSet|Deployment)\//.test(object);
  return opener(
    object,
    `row ${health}${isOperand ? " operand" : ""}`,
    [name, state, details],
    () => [
      sign(health),
      make("span", "name", name),
      make("span", "figure", state),
      ...details.filter(Boolean).map((text) => make("span", "detail", text)),
    ],
  );
}

/**
 * As many of `items` as anyone would scroll through, and a word about the rest.
 * @param {Item[]} items
 */
export function capped(items) {
  const rest = remark("quiet", `and ${items.length - MOST_LISTED} more, which you can search for`);
  return items.length > MOST_LISTED ? [...items.slice(0, MOST_LISTED), rest] : items;
}

/**
 * Makes `items` the children of `parent`, touching only what has changed and keeping the focus.
 * @param {HTMLElement} parent
 * @param {Item[]} items
 */
export function sync(parent, items) {
  const focused = document.activeElement;
  const children = /** @type {HTMLElement[]} */ ([...parent.children]);
  const unclaimed = new Map(children.map((child) => [shown.get(child)?.key, child]));
  const elements = items.map(({ key, tag, data, draw }) => {
    const element = unclaimed.get(key) ?? document.createElement(tag);
    const drawn = JSON.stringify(data);
    unclaimed.delete(key);
    if (shown.get(element)?.drawn !== drawn) draw(element);
    shown.set(element, { key, drawn });
    return element;
  });
  const wanted = new Set(elements);
  for (const child of children) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const element of elements) {
    if (element === next) next = next.nextElementSibling;
    else parent.insertBefore(element, next);
  }
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}
