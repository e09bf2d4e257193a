/** Stays at its end as its one child grows, unless the person has scrolled away from there. */
export class Scroller extends HTMLElement {
  #top = 0;
  #observer = new ResizeObserver(() => {
    if (!this.hasAttribute("away")) this.toEnd();
  });

  connectedCallback() {
    this.#observer.observe(this);
    if (this.firstElementChild) this.#observer.observe(this.firstElementChild);
    this.addEventListener("scroll", this.#scrolled, { passive: true });
    this.addEventListener("click", this.#clicked);
  }

  disconnectedCallback() {
    this.#observer.disconnect();
  }

  toEnd() {
    this.removeAttribute("away");
    this.scrollTop = this.scrollHeight;
    this.#top = this.scrollTop;
  }

  /**
   * Adds content at the top without moving what the person is reading.
   * @param {() => void} add
   */
  growUpwards(add) {
    const fromEnd = this.scrollHeight - this.scrollTop;
    add();
    this.scrollTop = this.scrollHeight - fromEnd;
  }

  isAtEnd() {
    return this.scrollHeight - this.scrollTop - this.clientHeight < 8;
  }

  #scrolled = () => {
    if (this.isAtEnd()) this.removeAttribute("away");
    else if (this.scrollTop < this.#top) this.setAttribute("away", "");
    this.#top = this.scrollTop;
  };

  /**
   * What is unfolded opens downwards, and is not pushed out of sight.
   * @param {MouseEvent} event
   */
  #clicked = ({ target }) => {
    if (!(target instanceof Element) || !target.closest("details:not([open]) > summary")) return;
    this.setAttribute("away", "");
    setTimeout(this.#scrolled, 100);
  };
}
customElements.define("oda-scroller", Scroller);
